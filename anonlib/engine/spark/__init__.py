"""Running jobs on Spark. Only these modules import pyspark, and only a caller who uses Spark imports them."""
