"""An inference engine and profiler for vision networks.

>>> engine = kiln.Engine("yolov4.cfg", "yolov4.weights", batch=8)
>>> outputs = engine.run(array)
>>> boxes = engine.detect("dog.jpg")
>>> engine.profile()
"""

from kiln._engine import Engine, Port
from kiln._native import Error, version
from kiln._options import Options
from kiln._profile import Profile
from kiln._vision import Box, Class, Classifier, Detector, Image

__version__ = version
__all__ = [
    "Box",
    "Class",
    "Classifier",
    "Detector",
    "Engine",
    "Error",
    "Image",
    "Options",
    "Port",
    "Profile",
]
