"""The missing-value tokens and boolean words of files and data frames, in lower case."""

# Missing even in a text column, unless the column holds other single symbols.
UNAMBIGUOUS_MISSING_TOKENS = frozenset(
    ["?", "<na>", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
)
# Missing among numbers, dates and booleans. As text, NA may be Namibia.
MISSING_TOKENS = UNAMBIGUOUS_MISSING_TOKENS | frozenset(
    ["", "-", "--", "\u2013", "\u2014", ".", "na", "n/a", "n.a.", "nan", "nat", "null", "none"]
)
BOOLEAN_WORDS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
# Type inference accepts only these: yes and no are labels, and 1 and 0 are numbers.
BOOLEAN_LITERALS = ("true", "false")


def is_missing_token(text: str) -> bool:
    return text.lower() in MISSING_TOKENS
