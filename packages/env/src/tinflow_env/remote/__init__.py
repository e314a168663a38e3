"""`s3://`, `gs://` and `http(s)://`, through fsspec."""
