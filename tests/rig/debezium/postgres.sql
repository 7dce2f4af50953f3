create type mood as enum ('calm', 'keen');
create table items (
  id integer primary key, name text, code varchar(10), small smallint, big bigint, ratio double precision, weight real,
  price numeric(12, 2), exact numeric, in_stock boolean, made date, opens time, seen timestamp, brief timestamp(3),
  sold timestamptz, tag uuid, details jsonb, picture bytea, sizes integer[], mood mood, story text
);
alter table items alter story set storage external;
insert into items values
  (1, 'Café "東京"', 'a-1', -32768, 9223372036854775807, 0.1, 1.5, -1234567890.12, 123456789012345678901234567890.123456789,
   true, '1969-07-20', '23:59:59.999999', '2027-01-02 10:00:00.123456', '1900-01-01 00:00:00.5', '2027-01-02 10:00:00+02',
   'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{"a": [1, null]}', '\x00ff10', '{1,-2}', 'keen', repeat('long ', 500)),
  (2, '', null, 0, 0, -2.5, 0.25, 0.05, -0.001, false, '2027-01-02', '00:00:00', '1969-12-31 23:59:59', null, null, null,
   null, '', '{}', null, 'short');
insert into items (id) values (3), (4), (1001);
-- Next: changes that are captured twice.
update items set price = 19.90, name = 'changed' where id = 1;
update items set big = 1 where id = 2;
update items set big = 2 where id = 2;
delete from items where id = 3;
insert into items (id, name, price) values (3, 'back', 100), (5, 'brief', 1);
delete from items where id = 5;
update items set id = 6, name = 'moved' where id = 4;
insert into items (id) values (1002);
-- Next: a schema change, and more.
alter table items add rating numeric(3, 1);
alter table items drop code;
update items set rating = 4.5 where id = 1;
insert into items (id, name, rating, made) values (7, 'rated', -0.5, '0001-01-01');
delete from items where id = 1002;
insert into items (id) values (1003);
-- Next: the table, as Weir's docs spell each type. A row that has not changed since `code` was dropped has none in it.
select id, name, small, big, ratio::text, weight::text, price::text, exact::text, in_stock::text, made::text, opens::text,
  to_json(seen) #>> '{}' as seen, to_json(brief) #>> '{}' as brief,
  to_char(sold at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"') as sold,
  tag::text, details::text, encode(picture, 'base64') as picture, to_json(sizes)::text as sizes, mood::text, story, rating::text
from items
