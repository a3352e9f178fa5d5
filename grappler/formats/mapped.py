"""The former name of InputFile, which api/config.py still imports."""

from grappler.formats.input_file import InputFile

MappedFile = InputFile
