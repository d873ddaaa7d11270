"""Judging single operators against the CPU. Only `catalogue` may be imported where torch must not be."""
