"""The Python side of the three-language test: stream_reply.py CONVERSATION_ID.

Each line of standard input is a reply method with its arguments, as JSON.
"""

import json
import sys

from turnstore import Turnstore

with Turnstore() as store, store.reply(sys.argv[1]) as reply:
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        getattr(reply, method)(*arguments)
