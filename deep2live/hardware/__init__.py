"""The devices, in a process of their own. `rig.Rig` is the main process's handle on them."""
