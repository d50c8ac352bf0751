"""Errors and warnings whose details are fields, so that each caller can format them."""

from collections.abc import Callable, Sequence

type ArgumentFormatter = Callable[[str, object], str | None]


def format_keyword_argument(parameter: str, value: object) -> str:
    return f"{parameter}={'' if value is None else repr(value)}"


class InvalidParameterError(ValueError, TypeError):
    """An estimator's `parameter` has an invalid value or type. As in scikit-learn, it is both."""

    def __init__(self, message: str, parameter: str | None = None) -> None:
        super().__init__(message)
        self.parameter = parameter


class ReadDiagnostic(Exception):
    """A problem in an input file.

    Attributes
    ----------
    problem : str
        What is wrong, without the location.
    path : str or None
        The file's name.
    line : int or None
        The line, or the row of a sheet, from 1.
    column : str, int or None
        The column's name, or its position from 1.
    examples : str or None
        Instances of the problem, which vary between batches and between files.
    fix : str or None
        The edit to the file that resolves the problem.
    parameter : str or None
        The option of the reader that resolves the problem.
    choices : sequence
        The suggested values of `parameter`. None stands for any value.
    alternative : str or None
        Another option that may resolve the problem.
    """

    def __init__(
        self,
        problem: str,
        *,
        line: int | None = None,
        column: str | int | None = None,
        examples: str | None = None,
        fix: str | None = None,
        parameter: str | None = None,
        choices: Sequence[object] = (None,),
        alternative: str | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem, self.examples, self.fix = problem, examples, fix
        self.path: str | None = None
        self.line, self.column = line, column
        self.parameter, self.choices, self.alternative = parameter, choices, alternative

    def __str__(self) -> str:
        return self.format_message()

    def format_message(self, format_argument: ArgumentFormatter = format_keyword_argument) -> str:
        """Return the message. `format_argument` returns None for an unavailable argument."""
        coordinates = {"line": self.line, "column": self.column}
        location = ", ".join(f"{name} {value!r}" for name, value in coordinates.items() if value)
        suggestions = [
            *((self.parameter, value) for value in self.choices),
            (self.alternative, None),
        ]
        arguments = " or ".join(
            argument
            for parameter, value in suggestions
            if parameter and (argument := format_argument(parameter, value))
        )
        description = ": ".join(filter(None, [self.path, location, self.problem]))
        if self.examples:
            description += f", such as {self.examples}"
        advice = ", or ".join(filter(None, [self.fix, arguments and f"pass {arguments}"]))
        return f"{description}; {advice}" if advice else description


class ReadError(ReadDiagnostic, ValueError):
    """The file is ambiguous, malformed or over a limit."""


class NoDataRowsError(ReadError):
    """The file is empty, or has only a header."""

    def __init__(self, problem: str = "the file has no data rows") -> None:
        super().__init__(problem)


class ReadWarning(ReadDiagnostic, UserWarning):
    """The reader made a decision that the user should check."""


class TableDiagnostic(Exception):
    """A problem in the data or the parameters of a table estimator.

    Attributes
    ----------
    problem : str
        What is wrong. It continues a sentence that starts with `parameter` or `column`, if any.
    parameter : str or None
        The parameter at fault, of the constructor or of the method.
    column : str or None
        The name of the column at fault.
    examples : str or None
        Instances of the problem, which vary between batches of queries.
    suggestion : (str, object) or None
        A parameter and a value that resolve the problem.
    """

    def __init__(
        self,
        problem: str,
        *,
        parameter: str | None = None,
        column: str | None = None,
        examples: str | None = None,
        suggestion: tuple[str, object] | None = None,
    ) -> None:
        super().__init__(problem)
        self.problem, self.parameter, self.column = problem, parameter, column
        self.examples, self.suggestion = examples, suggestion

    def __str__(self) -> str:
        return self.format_message()

    def format_message(self, format_argument: ArgumentFormatter = format_keyword_argument) -> str:
        """Return the message. `format_argument` formats only the name if the value is None."""
        subject = self.parameter and (format_argument(self.parameter, None) or "").rstrip("=")
        if self.column is not None:
            subject = f"{subject}: column {self.column!r}" if subject else f"Column {self.column!r}"
        message = f"{subject} {self.problem}" if subject else self.problem
        if self.examples:
            message += f", such as {self.examples}"
        if self.suggestion and (argument := format_argument(*self.suggestion)):
            message += f"; pass {argument}"
        return f"{message}."


class TableError(TableDiagnostic, ValueError):
    """The table or a parameter cannot be used."""


class TableWarning(TableDiagnostic, UserWarning):
    """The data has a property that may change how to interpret the results."""
