"""The command line: a thin layer over the table estimators and the file readers.

`app` declares the commands, with the shared flags of `options`. It imports a module of `commands`
only when that command runs, so that --help imports no numerical library. The commands share:

- input: `training_data` (the table to fit) and `query_data` (rows for a fitted model);
- results: `scores`, `explanation` and the HTML `report`;
- output: `display` (terminal), `outputs` (files and stdout) and `multi_file` (one file per input);
- `error_handling`, which converts warnings to notes and errors to exit codes.
"""
