"""One rate for each instance type, from the saved results of its machines."""
