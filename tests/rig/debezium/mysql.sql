create database shop;
use shop;
set time_zone = '+00:00';
create table items (
  id int primary key, name text, code varchar(10), small tinyint, big bigint, plenty int unsigned, ratio double,
  price decimal(30, 4), in_stock bit(1), made date, opens time(6), seen datetime(6), brief datetime, sold timestamp null,
  vintage year, details json, picture blob, mood enum('calm', 'keen'), flags set('a', 'b')
);
insert into items values
  (1, 'Café "東京"', 'a-1', -128, 9223372036854775807, 4294967295, 0.1, -12345678901234567890123456.7891, 1, '1969-07-20',
   '-838:59:58.999999', '2027-01-02 10:00:00.123456', '1900-01-01 00:00:01', '2027-01-02 08:00:00', 1999, '"text"',
   x'00ff10', 'keen', 'a,b'),
  (2, '', null, 0, 0, 0, -2.5, 0.05, 0, '2027-01-02', '10:30:00.000001', '1969-12-31 23:59:59.999999', null, null, null,
   null, '', null, '');
insert into items (id) values (3), (4), (1001);
-- Next: changes that are captured twice.
update items set price = 19.90, name = 'changed' where id = 1;
start transaction;
update items set big = 1 where id = 2;
update items set big = 2 where id = 2;
update items set big = 1 where id = 2;
commit;
delete from items where id = 3;
flush binary logs;
insert into items (id, name, price) values (3, 'back', 100), (5, 'brief', 1);
delete from items where id = 5;
update items set id = 6, name = 'moved' where id = 4;
insert into items (id) values (1002);
-- Next: a schema change, and more.
alter table items add rating decimal(3, 1), drop code;
update items set rating = 4.5 where id = 1;
insert into items (id, name, rating) values (7, 'rated', -0.5);
delete from items where id = 1002;
insert into items (id) values (1003);
-- Next: the table, as Weir's docs spell each type. A row that has not changed since `code` was dropped has none in it.
select id, name, small, big, plenty, cast(ratio as char) ratio, cast(price as char) price,
  case in_stock when 1 then 'true' when 0 then 'false' end in_stock, cast(made as char) made, cast(opens as char) opens,
  date_format(seen, '%Y-%m-%dT%T.%f') seen, date_format(brief, '%Y-%m-%dT%T') brief, date_format(sold, '%Y-%m-%dT%TZ') sold,
  vintage + 0 vintage, cast(details as char) details, to_base64(picture) picture, mood, flags, cast(rating as char) rating
from items
