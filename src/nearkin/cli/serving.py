"""What `nearkin serve` and `nearkin sagemaker` share."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from nearkin.explanations.wording import printable


def tell(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


@contextmanager
def needing_the_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ValueError(
            f"{error.name} is missing. This command needs the serve extra: pip install 'nearkin[serve]'"
        ) from None
    except ImportError as error:  # the text extra names itself
        raise ValueError(str(error)) from None
