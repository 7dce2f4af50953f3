"""Grants ACLs: allow.py BROKER PRINCIPAL 'Read on Topic orders'... A name that ends in * is a prefix."""

import re
import sys
import time

from confluent_kafka.admin import AclBinding, AclBindingFilter, AdminClient


def constant(word: str) -> str:
    return re.sub(r"(?<=.)([A-Z])", r"_\1", word).upper()


def binding(principal: str, acl: str) -> AclBinding:
    operation, _, resource, name = acl.split()
    pattern = "PREFIXED" if name[1:].endswith("*") else "LITERAL"
    return AclBinding(
        constant(resource),
        name.rstrip("*") or "*",
        pattern,
        principal,
        "*",
        constant(operation),
        "ALLOW",
    )


broker, principal, *acls = sys.argv[1:]
admin = AdminClient({"bootstrap.servers": broker})
wanted = {binding(principal, acl) for acl in acls}
for created in admin.create_acls(list(wanted)).values():
    created.result()
# The broker learns of them a moment after the controller.
everything = AclBindingFilter("ANY", None, "ANY", principal, None, "ANY", "ANY")
while not wanted <= set(admin.describe_acls(everything).result()):
    time.sleep(0.02)
