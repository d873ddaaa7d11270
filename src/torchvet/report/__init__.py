"""Results for people: the terminal and Markdown. Works from records alone, without torch."""
