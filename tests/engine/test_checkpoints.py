import os
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch

from mmpatchcert import InputError
from mmpatchcert.engine.checkpoints import read_checkpoint


class Planted:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize('zipped', [True, False])
def test_pickled_objects_are_refused_and_never_run(tmp_path, zipped):
    content = {'state_dict': {}, 'meta': Planted(tmp_path / 'ran')}
    torch.save(content, tmp_path / 'a.pth', _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match='a.pth is refused'):
        read_checkpoint(str(tmp_path / 'a.pth'))
    assert not (tmp_path / 'ran').exists()


def test_a_checkpoint_of_mmengines_runner_loads(trained):
    saved = read_checkpoint(str(trained.with_name('iter_90.pth')))
    assert (
        saved['meta']['iter'] == 90 and saved['message_hub']['log_scalars']['train/loss'].mean() > 0
    )


def test_a_download_is_kept_and_a_failed_one_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setenv('TORCH_HOME', str(tmp_path / 'home'))
    monkeypatch.setenv('no_proxy', '127.0.0.1')
    torch.save({'a': torch.ones(2)}, tmp_path / 'a.pth')
    with HTTPServer(
        ('127.0.0.1', 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f'http://127.0.0.1:{server.server_port}'
        read_checkpoint(f'{url}/a.pth')
        with pytest.raises(InputError, match='Could not download .*b.pth.*as CHECKPOINT'):
            read_checkpoint(f'{url}/b.pth')
        server.shutdown()
    assert read_checkpoint(f'{url}/a.pth')['a'].tolist() == [1, 1]
