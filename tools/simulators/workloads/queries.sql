-- The input of the SQLite benchmark: tables, indexes, a trigger, joins, JSON and window functions.
CREATE TABLE item(id INTEGER PRIMARY KEY, owner INTEGER, name TEXT, price REAL, tags TEXT);
CREATE TABLE owner(id INTEGER PRIMARY KEY, name TEXT UNIQUE, total REAL DEFAULT 0);
CREATE TRIGGER keep_total AFTER UPDATE OF price ON item BEGIN
  UPDATE owner SET total = total + new.price - old.price WHERE id = new.owner;
END;
WITH RECURSIVE n(i) AS (VALUES(0) UNION ALL SELECT i + 1 FROM n WHERE i < 96)
INSERT INTO owner(id, name) SELECT i, printf('owner-%03d', i) FROM n;
WITH RECURSIVE n(i, x) AS (
  VALUES(1, 1) UNION ALL SELECT i + 1, (x * 1103515245 + 12345) % 2147483648 FROM n WHERE i < 900)
INSERT INTO item SELECT i, x % 97, printf('item %x', x), x % 10000 / 100.0, json_array(x % 5, x % 7, 't' || (x % 11)) FROM n;
CREATE INDEX by_name ON item(name);
CREATE INDEX by_owner ON item(owner, price);
SELECT o.name, count(*), round(avg(price), 2), max(i.name) FROM item i JOIN owner o ON o.id = i.owner GROUP BY 1 ORDER BY 3;
SELECT count(*) FROM item WHERE name LIKE '%a_c%' OR upper(name) GLOB '*F[0-4]*';
SELECT value, count(*) FROM item, json_each(item.tags) WHERE item.id % 4 = 0 GROUP BY 1;
SELECT id, rank() OVER w, sum(price) OVER w FROM item WHERE owner < 20 WINDOW w AS (PARTITION BY owner ORDER BY price);
UPDATE item SET price = price * 1.1 WHERE id % 5 = 0;
SELECT date('2020-01-01', '+' || (id % 900) || ' days') AS day, count(*) FROM item WHERE id % 7 = 0 GROUP BY day;
DELETE FROM item WHERE owner IN (SELECT id FROM owner ORDER BY total LIMIT 20);
PRAGMA integrity_check;
