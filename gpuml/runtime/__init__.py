"""Devices, memory, limits, threads and transfers: what every layer above runs on."""
