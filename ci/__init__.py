"""The release pipeline, from a commit to checked wheels on an index. The noxfile calls it as `python -m ci`."""
