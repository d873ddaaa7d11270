"""A backend loaded in a supervised child: the parent asks, and never imports torch itself."""
