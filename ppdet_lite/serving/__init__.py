"""HTTP servers. Their libraries are the extra `serve`."""
