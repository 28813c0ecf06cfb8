CREATE EXTERNAL TABLE shops (shop INT, region STRING)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '/tmp/shops';
CREATE EXTERNAL TABLE sales (shop INT, amount INT)
  ROW FORMAT DELIMITED FIELDS TERMINATED BY ',' LOCATION '/tmp/sales';
LOAD DATA INPATH '/tmp/shops.csv' INTO TABLE shops;
LOAD DATA INPATH '/tmp/sales.csv' INTO TABLE sales;
SELECT region, SUM(amount) FROM sales JOIN shops USING (shop) GROUP BY region ORDER BY region;
