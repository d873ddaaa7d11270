"""One node of the test cluster. `ray start` refuses a second node when Ray is confined to loopback."""

import json
import os
import signal
import sys

from enclosed import require_enclosure

if __name__ == "__main__":
    require_enclosure()
    os.chdir(os.environ["HOME"])  # workers write where their node runs

    from ray._private import services, utils
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    head, resources = json.loads(sys.argv[1])
    own = {"gcs_address": head, "node_manager_port": 0} if head else {"include_dashboard": False, "no_monitor": True}
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        resources={**resources, "TPU": 0},
        num_cpus=1,
        num_gpus=0,
        object_store_memory=80 * 2**20,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
        **own,
    )
    node = Node(parameters, head=not head, shutdown_at_exit=False, spawn_reaper=False)
    services.wait_for_node(node.gcs_address, node.plasma_store_socket_name, 120)
    if not head:
        utils.write_ray_address(node.gcs_address)  # for the address "auto"
    print("address", node.gcs_address, flush=True)
    signal.pause()
