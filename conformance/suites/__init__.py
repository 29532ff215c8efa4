"""The built-in suite, case files, and the selection of cases from them."""
