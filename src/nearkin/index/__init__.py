"""Ids, metadata, filters and edits, once, over any search structure."""

from nearkin.index.index import Index

__all__ = ["Index"]
