"""The HTML page. Its overview is plain HTML; the scripts build the other views from data in the same file."""
