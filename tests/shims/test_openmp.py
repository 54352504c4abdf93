from threadpoolctl import ThreadpoolController

from mmpatchcert import Inferencer


def test_a_defended_model_makes_openmp_start_every_thread(colours):
    found = ThreadpoolController().select(user_api='openmp').lib_controllers
    for library in found:
        library.dynlib.omp_set_dynamic(1)
    Inferencer(colours)
    assert found and not any(library.dynlib.omp_get_dynamic() for library in found)
