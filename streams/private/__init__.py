"""Every use of Faust's and aiokafka's private names, which is why both are pinned exactly. Tests cover each one.

They are apart so that a gateway, which only produces, need not load Faust.
"""
