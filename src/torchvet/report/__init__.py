"""Results for people: the terminal, Markdown, CSV, badges and HTML. Works from records alone, without torch."""
