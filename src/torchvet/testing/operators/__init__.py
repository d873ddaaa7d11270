"""The checks of single operators, from OpInfo's samples. Only `catalogue` may be imported without torch."""
