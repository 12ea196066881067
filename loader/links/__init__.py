"""The files that records name, for `fetch`. Names come from data, so they are not trusted.

| File           | Job                                                 |
|----------------|-----------------------------------------------------|
| `names.py`     | Where a name leads, and whether the user allowed it |
| `addresses.py` | Which addresses are public                          |
| `web.py`       | Requests that are judged anew after each redirect   |
| `download.py`  | One file, within its limits of time and size        |
"""
