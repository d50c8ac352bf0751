"""One module for each file format. Each splits a file into batches of cells."""
