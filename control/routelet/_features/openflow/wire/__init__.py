"""OpenFlow 1.3's messages as a switch reads and writes them. Sections are those of the specification, 1.3.5.

A decoder refuses bad lengths and unknown types. The values that it makes check what the bytes mean.
"""
