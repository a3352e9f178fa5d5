"""One MetaGraph under optimization, with all that it says of its graph: signatures, collections, saver, objects."""
