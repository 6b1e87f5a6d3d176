"""Remote file systems: Hadoop's, through its Java client, and S3, through boto3."""
