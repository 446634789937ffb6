"""The report's sections. Each module's `context(page)` feeds the template of its name, or is None to leave it out."""
