"""Running trials on a Dask cluster, whose workers share no file system with us."""
