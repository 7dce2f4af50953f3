name: unpaid
source:
  topics: [orders, payments]
  time:
    orders: {field: ts}
    payments: {field: paid_at}
operators:
  - id: unpaid
    plugin: unpaid
    key: {orders: id, payments: order_id}
    config: {payments: payments, within: 15m, remember: 1d}
sinks:
  - kafka: {topic: unpaid-orders}
