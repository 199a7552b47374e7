"""Why an export is wrong, as far as torch can tell: the line, the cause and a cure."""
