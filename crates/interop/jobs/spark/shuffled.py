"""Shuffles once, idles until the test's go-ahead, and then reads that shuffle's output again."""

from __future__ import annotations

import time
import uuid
from operator import add
from pathlib import Path

from pyspark import SparkContext

spark = SparkContext()
folder = Path(spark.getConf().get("spark.test.folder", ""))


def spread(numbers: range) -> list[tuple[int, int]]:
    (folder / f"map-{uuid.uuid4()}").touch()
    return [(number % 7, number) for number in numbers]


sums = spark.parallelize([range(1, 501), range(501, 1001)], 2).flatMap(spread).reduceByKey(add, 2)
sums.count()
(folder / "shuffled").touch()
while not (folder / "go").exists():
    time.sleep(0.1)
(folder / "result").write_text(str(sums.values().sum()))
spark.stop()
