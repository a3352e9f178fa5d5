"""What a MetaGraph says about its graph: signatures, collections, the saver and the object graph."""
