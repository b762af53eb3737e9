FROM node:22-slim AS build
WORKDIR /app
COPY package.json package-lock.json tsconfig.json ./
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY scripts/build.js scripts/
COPY src src
RUN npm run build && npm prune --omit=dev --ignore-scripts

FROM node:22-slim
WORKDIR /app
COPY --from=build /app/package.json ./
COPY --from=build /app/node_modules node_modules
COPY --from=build /app/dist/src dist/src
COPY proto proto
RUN install -d -o node -g node -m 700 /data && ln -s /app/dist/src/cli/main.js /usr/local/bin/actormesh
USER node
VOLUME /data
EXPOSE 10105
HEALTHCHECK --interval=5s --timeout=3s --start-period=60s \
  CMD ["node", "-e", "fetch('http://127.0.0.1:10105/readyz').then((r) => process.exit(r.ok ? 0 : 1), () => process.exit(1))"]
ENTRYPOINT ["actormesh"]
# This takes only the admin token, which is in /data/admin-token. For other callers, configure
# credentials, or set ACTORMESH_SECURITY_GATE_OPEN=true to let anyone in.
CMD ["serve", "--host", "0.0.0.0", "--data", "/data"]
