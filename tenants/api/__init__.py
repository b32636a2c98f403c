"""What every API route inherits: authentication, tenant scoping, errors, paging and safe creates."""
