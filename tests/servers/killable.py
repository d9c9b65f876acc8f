"""The local servers, with a way to end them that the next start has to recover from."""

import signal

from trueup.local import kafka, postgres


class Postgres(postgres.Postgres):
    def crash(self):
        # SIGQUIT ends every backend at once, with no checkpoint. SIGKILL would leave busy backends running.
        if self._child is not None:
            self._child.stop(signal.SIGQUIT)
            self._child = None


class Kafka(kafka.Kafka):
    def crash(self):
        if self._child is not None:
            self._child.kill()
            self._child = None
