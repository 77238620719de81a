"""CSV as people save it. Arrow parses; this finds the layout, and names what is wrong."""
