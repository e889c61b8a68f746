"""How two schemas differ, and the steps that handle it. `new` and `check` both use this."""
