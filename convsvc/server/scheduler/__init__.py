"""Which call gets which worker, and who is to blame for a fault. No I/O and no clock."""
