# One node for a real site. docs/containers.md has the commands.
name: fedsem-node

services:
  node:
    build: ..
    image: fedsem
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    tmpfs: [/tmp]
    environment: [HTTPS_PROXY, NO_PROXY]
    volumes:
      - ${FEDSEM_SITE:?Set FEDSEM_SITE to a folder that holds node/ and data/}/node:/node
      - ${FEDSEM_SITE}/data:/data:ro
    # Your own account, so that you can edit node/node.toml.
    user: ${FEDSEM_USER:?Set FEDSEM_USER to your numeric user and group, as in 1000:1000}
