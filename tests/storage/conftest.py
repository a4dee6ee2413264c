from tests.support.s3 import any_bucket, bucket

__all__ = ["any_bucket", "bucket"]
