"""An OpenCV that is built with OpenMP, as conda-forge's is, lets OpenMP start fewer threads than were
asked for whenever the machine is busy. torch's oneDNN shares work among the number it asked for, so
it would wait for ever, or leave a part undone."""

import cv2  # noqa: F401  (it changes the setting as it loads)
import torch  # noqa: F401
from threadpoolctl import ThreadpoolController


def start_every_thread() -> None:
    for library in ThreadpoolController().select(user_api='openmp').lib_controllers:
        library.dynlib.omp_set_dynamic(0)
