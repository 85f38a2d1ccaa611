# The Open Science Pool (OSPool).
# Written from public documentation and not tried on the site. We are not affiliated with it.
# You supply: the access point that you were given, your username, and a key that you uploaded.
# If you belong to several projects, also ProjectName under extra_submit_attributes.
# The site asks you to talk to its staff before you automate submission, from a laptop too.

# Such as ap40.uw.osg-htc.org.
host:
username:

# extra_submit_attributes:
#   ProjectName: <your project>

# The site expects Medium jobs to take under 10 hours, and holds Long ones after 40. It asks you to
# talk to its staff about jobs of over 20 hours.
runtime_attribute:
  name: JobDurationCategory
  classes: {Medium: 10h, Long: 40h}

# Larger inputs, and all container images, belong in OSDF. Its caches may serve old contents, so
# give a changed file a new name.
transfer_limit: 1GB
# Of a home quota of 50 GB. Jobs must be submitted from /home.
store_limit: 20GB
