"""Job state in SQL, bytes in an object store, and job ids on the queue."""
