"""Tables from delimited text, Parquet, ARFF and LIBSVM files, as people really save them."""
