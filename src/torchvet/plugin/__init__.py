"""The pytest plugin: options, fixtures, and the parent and worker halves of a run."""
