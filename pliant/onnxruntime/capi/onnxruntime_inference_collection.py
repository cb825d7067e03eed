"""In ONNX Runtime, the classes that are written in Python."""

from pliant.onnxruntime._binding import IOBinding
from pliant.onnxruntime._devices import OrtDevice, OrtDeviceVendorId, check_device
from pliant.onnxruntime._inference import InferenceSession
from pliant.onnxruntime._values import OrtValue, copy_tensors

__all__ = [
    "IOBinding",
    "InferenceSession",
    "OrtDevice",
    "OrtDeviceVendorId",
    "OrtValue",
    "Session",
    "copy_tensors",
    "get_ort_device_type",
]

Session = InferenceSession


def get_ort_device_type(device_type: str) -> int:
    check_device(device_type)
    return OrtDevice().device_type()
